#include "util/records/column_choice.h"
#include "util/io/json_values.h"

namespace lapidary {

bool MayBeUsed(std::string_view name, const ColumnOptions& options) {
  const std::string normal = NormalName(name);
  for (const std::string* named :
       {&options.prompt, &options.response, &options.text, &options.label}) {
    if (!named->empty() && NormalName(*named) == normal) return true;
  }
  return IsKnownColumn(name);
}

std::vector<bool> ChooseColumns(std::span<const std::string> names, const ColumnOptions& options) {
  constexpr size_t kMostUnused = 128;
  std::vector<bool> is_kept;
  size_t unused = 0;
  for (const std::string& name : names)
    is_kept.push_back(options.keeps_all || MayBeUsed(name, options) || ++unused <= kMostUnused);
  return is_kept;
}

}  // namespace lapidary
