"""What tokenwire does in the process that serves HTTP: SGLang's tokenizer manager."""
