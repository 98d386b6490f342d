"""Reranking: one model reads a query together with each of its candidates."""
