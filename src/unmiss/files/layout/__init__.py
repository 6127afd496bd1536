"""Find the rows of a text file or sheet that are not data: titles, headers, totals and footnotes."""
