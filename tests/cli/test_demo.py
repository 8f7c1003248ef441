from typer.testing import CliRunner

from fermiac.cli import app


def test_demo_prints_a_sound_fit_and_saves_its_plot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, ["demo"])
    assert result.exit_code == 0, result.exception
    assert "theta[A]" in result.output and "Rubin" in result.output
    assert (tmp_path / "fermiac-demo.png").read_bytes().startswith(b"\x89PNG")
