"""LibreTranslate's API. It shares /translate with ours; the field names tell them apart."""
