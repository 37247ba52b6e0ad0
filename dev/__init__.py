"""Development tools: real SGLang servers on a CPU, tiny models for them, and the demo."""
