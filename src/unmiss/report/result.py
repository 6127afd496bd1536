"""A result that can show itself."""

from unmiss.atomic import replacing
from unmiss.parameters import FilePath
from unmiss.report import text
from unmiss.report.page import Page
lazy from unmiss.report.html import render


class Report:
    """A result that prints well, shows in a notebook and can be saved as a page."""

    def __init__(self, page: Page) -> None:
        self.page, self.reading = page, list(page.reading)

    def to_html(self, path: FilePath | None = None) -> str:
        """The report as one HTML page that needs no other file or network.

        Parameters
        ----------
        path : str or Path, optional
            Write it there too.

        Returns
        -------
        str

        Examples
        --------
        >>> import polars as pl, unmiss
        >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
        >>> "Gaps in the table" in unmiss.describe(pets).to_html("gaps.html")
        True
        """
        html = render(self.page)
        if path is not None:
            with replacing(path) as draft:
                draft.write_text(html, "utf-8")
        return html

    def _repr_html_(self) -> str:
        return render(self.page, fragment=True)

    def __repr__(self) -> str:
        return text.render(self.page)
