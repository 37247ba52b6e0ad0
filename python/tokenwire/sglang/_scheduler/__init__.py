"""What tokenwire does inside SGLang's schedulers."""
