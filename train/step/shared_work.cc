#include "train/step/shared_work.h"

#include <string>
#include <utility>

namespace lapidary {

std::optional<std::vector<Json>> MakeOnAllRanks(
    ProcessGroup& ranks, int64_t count,
    const std::function<void(int64_t, int64_t, const PredictionSink&)>& make) {
  const RankInfo rank_info = ranks.rank_info();
  Json own = Json::array();
  ranks.RunWithHeartbeat([&] {
    make(count * rank_info.rank / rank_info.ranks, count * (rank_info.rank + 1) / rank_info.ranks,
         [&](Json item) { own.push_back(std::move(item)); });
  });
  // Unlike JSON text, CBOR keeps every byte of a reply and numbers that are not finite.
  std::string packed;
  Json::to_cbor(own, packed);
  std::vector<Json> items;
  for (const std::string& part : ranks.AllGatherText(std::move(packed))) {
    for (Json& item : Json::from_cbor(part)) items.push_back(std::move(item));
  }
  if (std::ssize(items) < count) return std::nullopt;
  return items;
}

}  // namespace lapidary
