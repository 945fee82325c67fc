#pragma once

#include "train/cli/parser.h"
#include "train/data/chat_template_choice.h"

namespace lapidary {

void AddChatTemplateOptions(Parser& parser, ChatTemplateChoice& choice);

}  // namespace lapidary
