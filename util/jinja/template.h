#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "util/jinja/budget.h"
#include "util/jinja/text.h"
#include "util/jinja/value.h"

namespace lapidary::jinja {

struct Node;

using Variables = std::map<std::string, Value, std::less<>>;

// The part of Jinja that chat templates use, set up as transformers sets it up. Whatever is beyond
// that part throws an Error that starts with `name` and the line. Several threads may render at
// once.
class Template {
 public:
  static constexpr size_t kMaxSourceBytes = 1 << 20;

  Template(std::string source, std::string name);

  const std::string& source() const { return source_; }
  const std::string& name() const { return name_; }
  Text Render(Variables variables, const Limits& limits) const;

 private:
  std::string source_;
  std::string name_;
  std::shared_ptr<const Node> body_;
};

}  // namespace lapidary::jinja
