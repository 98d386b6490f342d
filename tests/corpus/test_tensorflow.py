from roberta_jax.corpus.tensorflow import import_tensorflow


def test_tensorflow_is_kept_off_the_accelerators(monkeypatch):
    visible = {}
    monkeypatch.setattr(
        import_tensorflow().config,
        "set_visible_devices",
        lambda devices, kind: visible.update({kind: devices}),
    )
    import_tensorflow.__wrapped__()
    assert visible == {"GPU": [], "TPU": []}
