/* tokenwire route: one of SGLang's routers as a process of its own. */
#ifndef TW_CLI_ROUTE_H
#define TW_CLI_ROUTE_H

int route_main(int argc, char **argv);

#endif
