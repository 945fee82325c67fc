#include "train/run/agreement.h"

#include <vector>

#include "util/error.h"
#include "util/job.h"

namespace lapidary {
namespace {

void PutValue(Json& options, const Option& option) {
  std::visit(
      [&]<typename Value>(const Value& value) {
        if constexpr (!std::is_same_v<Value, std::monostate>) options[FlagOf(option.key)] = value;
      },
      option.get());
}

}  // namespace

Json OptionsToRecord(const OptionTable& table) {
  Json options = Json::object();
  for (const Option* option : table.Listed()) {
    if (option->binding != Binding::kFixed) continue;
    if (option->is_always_recorded || option->get() != option->default_value)
      PutValue(options, *option);
  }
  return options;
}

Json OptionsOfAllRanks(const OptionTable& table) {
  Json options = Json::object();
  for (const Option* option : table.Listed()) {
    if (option->binding == Binding::kFixed || option->binding == Binding::kResumable)
      PutValue(options, *option);
  }
  return options;
}

std::string Differences(const Json& first, const Json& second, const Wording& wording) {
  const auto show = [](const Json& value) { return value.is_null() ? "not given" : value.dump(); };
  Json options = first;
  options.update(second);
  std::string text;
  for (const auto& option : options.items()) {
    const Json one = first.value(option.key(), Json());
    const Json other = second.value(option.key(), Json());
    if (one == other) continue;
    text += text.empty() ? "" : "; ";
    const std::string name = WithOptionsSpelt(option.key());
    // An object stands for a file's content, which would mean little to the reader.
    text += one.is_object() || other.is_object() ? Format("{} {}", name, wording.differs)
                                                 : Format("{} {} {} {} {}", name, wording.first,
                                                          show(one), wording.second, show(other));
  }
  return text;
}

void RequireAgreement(ProcessGroup& ranks, const Json& options) {
  if (ranks.rank_info().ranks == 1) return;
  const std::vector<std::string> all = ranks.AllGatherText(ToJsonLine(options));
  for (size_t rank = 1; rank < all.size(); ++rank) {
    if (all[rank] == all[0]) continue;
    Fail("ranks 0 and {} disagree ({}): give every rank the same options and files", rank,
         Differences(Json::parse(all[0]), Json::parse(all[rank]),
                     {.first = "is", .second = "against", .differs = "differs"}));
  }
}

Json FromMainRank(ProcessGroup& ranks, const Json& value) {
  if (ranks.rank_info().ranks == 1) return value;
  return Json::parse(ranks.AllGatherText(ranks.rank_info().is_main() ? ToJsonLine(value) : "")[0]);
}

}  // namespace lapidary
