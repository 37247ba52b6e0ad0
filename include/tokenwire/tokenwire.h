/* libtokenwire: SGLang's messages for C and C++. docs/c-guide.md is the introduction. */
#ifndef TOKENWIRE_TOKENWIRE_H
#define TOKENWIRE_TOKENWIRE_H

#include <tokenwire/base.h>
#include <tokenwire/builder.h>
#include <tokenwire/channel.h>
#include <tokenwire/json.h>
#include <tokenwire/message.h>
#include <tokenwire/mooncake.h>
#include <tokenwire/outputs.h>
#include <tokenwire/sampling.h>
#include <tokenwire/schema.h>
#include <tokenwire/sglang.h>
#include <tokenwire/structs.h>
#include <tokenwire/text.h>

#endif
