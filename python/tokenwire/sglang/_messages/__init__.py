"""SGLang's messages: its socket functions, the classes that may travel, and failure notices."""
