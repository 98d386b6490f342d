"""Make an export's ONNX files. Only this folder needs the extra [onnx]."""
