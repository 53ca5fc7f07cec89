"""Models in other tools' formats. The tools' own libraries are imported only when used."""
