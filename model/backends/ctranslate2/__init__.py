"""Searching with a CTranslate2 export."""
