#include "util/jinja/budget.h"

#include "util/error.h"

namespace lapidary::jinja {
namespace {

thread_local Limits* active = nullptr;

}  // namespace

Budget::Budget(const Limits& limits) : left_(limits) { active = &left_; }

Budget::~Budget() { active = nullptr; }

void Budget::Charge(size_t work) {
  if (active == nullptr) return;
  active->work -= static_cast<int64_t>(work);
  Require(active->work >= 0, "it takes too many steps");
}

void Budget::CheckSize(size_t bytes) {
  if (active == nullptr) return;
  Require(bytes <= static_cast<size_t>(active->size), "it makes a value of more than {} bytes",
          active->size);
}

Level::Level(int& depth, int limit) : depth_(&depth) {
  Require(depth < limit, "it nests more than {} deep", limit);
  ++depth;
}

}  // namespace lapidary::jinja
