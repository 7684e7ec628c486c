def test_schemes_for_an_absent_board_are_marked_as_estimated(stella, tiny_profile, tmp_path):
    (tmp_path / "board.toml").write_text('extends = "raspberry-pi-5"\nschemes = ["int8", "fp32"]')
    assert stella("train", tiny_profile, "--model", "linear").code == 0
    shown = " ".join(stella("quantize", "--scheme", "all", "--target", tmp_path / "board.toml").out.split())
    assert "latency and RAM estimated for board" in shown
    assert shown.count("(estimated,") == 2

    (tmp_path / "llm-only.toml").write_text('extends = "raspberry-pi-5"\nschemes = ["int4-llm"]')
    outcome = stella("quantize", "--scheme", "all", "--target", tmp_path / "llm-only.toml", "--json")
    assert [row["scheme"] for row in outcome.json["schemes"]] == ["fp32"]
