#include "train/data/hold_out.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <ranges>

#include "util/example.h"
#include "util/records/record.h"

namespace lapidary {
namespace {

constexpr int64_t kShortestTailBytes = 1024;

int64_t Share(int64_t bytes, double fraction) {
  const auto kept = static_cast<int64_t>(static_cast<double>(bytes) * (1 - fraction));
  return bytes - std::max<int64_t>(kept, 1);
}

// Many templates trim what is said, and leave out reasoning, ids and other keys.
void AddMessage(const OrderedJson& message, Hasher& hasher) {
  for (const char* key : {"role", "content"}) {
    const auto value = message.find(key);
    if (value == message.end()) continue;
    if (value->is_string()) {
      hasher.Add(Trimmed(value->get_ref<const std::string&>()));
    } else {
      hasher.Add(value->dump());
    }
  }
  if (!message.contains("tool_calls")) return;
  for (const OrderedJson& call : message["tool_calls"]) {
    for (const char* key : {"name", "arguments"})
      hasher.Add(call.at("function").value(key, OrderedJson()).dump());
  }
}

}  // namespace

CopyKeys CopyKeysOf(const Record& record) {
  Hasher hasher;
  if (record.chat) {
    CopyKeys keys;
    if (!record.chat->tools.is_null()) hasher.Add(record.chat->tools.dump());
    for (const OrderedJson& message : record.chat->messages) {
      const bool is_last = &message == &record.chat->messages.back();
      // Where replies are judged, those to one prompt stay on one side of the split.
      if (is_last && record.replies != Replies::kGood && IsScoredReply(message)) break;
      AddMessage(message, hasher);
      if (IsScoredReply(message) && !is_last) keys.openings.push_back(hasher.digest());
    }
    keys.whole = hasher.digest();
    return keys;
  }
  if (!record.input_ids.empty()) {
    std::span<const int32_t> ids = record.input_ids;
    if (!record.rejected.empty())
      ids = ids.first(std::ranges::count(record.labels, kUnscored));  // Likewise, the prompt.
    return {hasher.Add("ids").Add(std::as_bytes(ids)).digest()};
  }
  TextKey key;
  for (std::string_view rest = record.text; !rest.empty();) {
    const std::string_view passage = WholeCharacters(rest, kPassageBytes);
    key.Add(passage);
    rest.remove_prefix(passage.size());
  }
  return {key.digest()};
}

void HeldOutKeys::Add(const CopyKeys& keys) {
  wholes_.insert(keys.whole);
  openings_.insert(keys.openings.begin(), keys.openings.end());
}

bool HeldOutKeys::Overlap(const CopyKeys& keys) const {
  return wholes_.contains(keys.whole) || openings_.contains(keys.whole) ||
         std::ranges::any_of(keys.openings, [&](uint64_t key) { return wholes_.contains(key); });
}

void JoinOpenings(std::span<const Opening> openings, std::vector<uint64_t>& keys) {
  if (openings.empty()) return;
  std::vector<uint64_t> wholes = keys;
  std::ranges::sort(wholes);
  for (const auto& [record, key] : openings | std::views::reverse) {
    if (std::ranges::binary_search(wholes, key)) keys[record] = key;
  }
}

std::vector<bool> PickHeldOut(std::span<const uint64_t> keys, int64_t count,
                              const Random& shuffle) {
  constexpr int64_t kSpareDraws = 1024;
  const int64_t records = std::ssize(keys);
  std::vector<uint64_t> draws(std::min(records, 2 * count + kSpareDraws));
  for (int64_t record = 0; record < records; ++record) {
    const int64_t rank = shuffle.Shuffled(records, record);
    if (rank < std::ssize(draws)) draws[rank] = keys[record];
  }
  // A group of copies goes by the place of its key among the drawn ones.
  std::vector<uint64_t> drawn = draws;
  std::ranges::sort(drawn);
  const auto group_of = [&](uint64_t key) -> std::optional<size_t> {
    const auto found = std::ranges::lower_bound(drawn, key);
    if (found == drawn.end() || *found != key) return std::nullopt;
    return found - drawn.begin();
  };
  std::vector<int64_t> sizes(drawn.size());
  for (const uint64_t key : keys) {
    if (const std::optional<size_t> group = group_of(key)) ++sizes[*group];
  }

  std::vector<bool> is_picked(drawn.size());
  int64_t left = count;
  size_t smallest = *group_of(draws.front());
  for (const uint64_t key : draws) {
    const size_t group = *group_of(key);
    if (sizes[group] < sizes[smallest]) smallest = group;
    if (is_picked[group] || sizes[group] > left) continue;
    is_picked[group] = true;
    left -= sizes[group];
  }
  if (left == count && sizes[smallest] < records) is_picked[smallest] = true;

  std::vector<bool> is_held_out;
  for (const uint64_t key : keys) {
    const std::optional<size_t> group = group_of(key);
    is_held_out.push_back(group && is_picked[*group]);
  }
  return is_held_out;
}

std::vector<bool> PickStratified(std::span<const uint64_t> keys, std::span<const uint64_t> strata,
                                 int64_t count, const Random& shuffle) {
  std::map<uint64_t, std::vector<uint64_t>> members;
  for (size_t record = 0; record < keys.size(); ++record)
    members[strata[record]].push_back(keys[record]);
  std::unordered_set<uint64_t> picked;
  int64_t seen = 0;
  int64_t given = 0;
  for (const auto& [stratum, own] : members) {
    // What one stratum does not give, for rounding or for its size, falls to the next.
    seen += std::ssize(own);
    const int64_t share = std::min(count * seen / std::ssize(keys) - given, std::ssize(own) - 1);
    if (share <= 0) continue;
    const std::vector<bool> is_picked = PickHeldOut(own, share, shuffle.Fork(stratum));
    for (size_t member = 0; member < own.size(); ++member) {
      if (!is_picked[member]) continue;
      picked.insert(own[member]);
      ++given;
    }
  }
  // A text's copies go with it, whatever their labels.
  std::vector<bool> is_held_out;
  for (const uint64_t key : keys) is_held_out.push_back(picked.contains(key));
  return is_held_out;
}

int64_t HeldOutRecords(int64_t records, double fraction) {
  if (records < 2) return 0;
  return std::clamp<int64_t>(std::llround(static_cast<double>(records) * fraction), 1, records - 1);
}

std::vector<int64_t> HeldOutTails(std::span<const int64_t> lengths, double fraction,
                                  const Random& random) {
  std::vector<int64_t> tails(lengths.size());
  std::vector<size_t> pool;
  int64_t pool_bytes = 0;
  for (size_t file = 0; file < lengths.size(); ++file) {
    const int64_t share = Share(lengths[file], fraction);
    if (share >= kShortestTailBytes) {
      tails[file] = share;
    } else {
      pool.push_back(file);
      pool_bytes += lengths[file];
    }
  }
  if (pool.empty()) return tails;

  const int64_t budget = Share(pool_bytes, fraction);
  int64_t left = budget;
  size_t too_large = 0;  // The budget is less than the pool, so one file always is.
  for (int64_t draw = 0; draw < std::ssize(pool); ++draw) {
    const size_t file = pool[random.Shuffled(std::ssize(pool), draw)];
    if (lengths[file] <= left) {
      tails[file] = lengths[file];
      left -= lengths[file];
    } else {
      too_large = file;
    }
  }
  // Whole files may fall far short, as when there is only one.
  if (left > budget / 2) tails[too_large] = left;
  return tails;
}

}  // namespace lapidary
