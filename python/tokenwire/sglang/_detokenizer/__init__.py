"""The native detokenizer, in place of SGLang's Python loop."""
