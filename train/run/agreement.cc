#include "train/run/agreement.h"

#include <vector>

#include "util/error.h"

namespace lapidary {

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
    // An object stands for a file's content, which would mean little to the reader.
    text += one.is_object() || other.is_object()
                ? Format("{} {}", option.key(), wording.differs)
                : Format("{} {} {} {} {}", option.key(), wording.first, show(one), wording.second,
                         show(other));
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
