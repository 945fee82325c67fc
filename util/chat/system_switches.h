#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "util/jinja/template.h"

namespace lapidary {

// The words such as "/no_think" for which a template looks in the system's text, as SmolLM3's does.
// It obeys them, and does not show them.
std::vector<std::string> FindSystemSwitches(const jinja::Template& chat_template);

bool HasOnlySwitches(std::string_view text, const std::vector<std::string>& switches);

}  // namespace lapidary
