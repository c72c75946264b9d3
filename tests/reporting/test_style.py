from io import BytesIO

from capsbench.reporting.figures import style


def picture_of(title):
    with style.styled():
        figure, _ = style.panels(title, count=1, height=1)
    style.save_figure(figure, file := BytesIO(), "png")
    return file.getvalue()


def test_a_letter_that_the_usual_font_lacks_comes_from_an_installed_fallback(monkeypatch, caplog):
    letters = "\N{MATHEMATICAL BOLD CAPITAL A}", "\N{MATHEMATICAL BOLD CAPITAL B}"
    monkeypatch.setattr(style, "FALLBACK_FONTS", ("Not Installed",))
    boxes = {picture_of(letter) for letter in letters}
    # This font comes with Matplotlib.
    monkeypatch.setattr(style, "FALLBACK_FONTS", ("Not Installed", "STIXGeneral"))
    drawn = {picture_of(letter) for letter in letters}
    assert (len(boxes), len(drawn)) == (1, 2)
    assert "Not Installed" not in caplog.text
