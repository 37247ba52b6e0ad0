/* What the command asks of Python: the two subcommands that need the live classes, and the layout
 * of the installed SGLang. */
#ifndef TW_CLI_INTERPRETER_H
#define TW_CLI_INTERPRETER_H

/* A path, or a name on PATH. */
extern const char *python_program;

/* The name of a built-in schema or the path of an exported one, or NULL if there is no SGLang. */
const char *installed_schema(void);

/* The value of --schema, or else that. It ends the program if there is neither. */
const char *schema_or_installed(const char *given);

#endif
