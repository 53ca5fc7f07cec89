"""Where `terms_for` was, until its callers import it from `data/text/glossary.py`."""

from ...data.text.glossary import Glossary as Glossary
from ...data.text.glossary import terms_for as terms_for
