#pragma once

#include <string_view>

#include "util/io/json.h"
#include "util/jinja/template.h"
#include "util/tokenizer/tokenizer.h"

// Statements that go in front of a chat template, so that whatever loads the saved template prompts
// the model as it was trained.
namespace lapidary {

// Throws if one of the names is no variable's, or is one that the chat itself sets.
void RequireTemplateArguments(const OrderedJson& arguments);

// Gives the template's variables these values, unless its caller sets others.
jinja::Template WithDefaults(const jinja::Template& chat_template, const OrderedJson& arguments);

// Starts the output with the tokenizer's BOS, if it has one that the template does not write.
jinja::Template WithBos(const jinja::Template& chat_template, const Tokenizer& tokenizer);
// The source as it was before that.
std::string_view WithoutAddedBos(std::string_view source, const Tokenizer& tokenizer);

}  // namespace lapidary
