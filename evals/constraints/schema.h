#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "evals/constraints/scalar_rules.h"
#include "util/io/json.h"

namespace lapidary {

// The keywords of one JSON schema that constrain a value, checked for their types. Annotations are
// dropped, and a keyword that is not supported is refused by name.
class Schema {
 public:
  explicit Schema(const OrderedJson& written);

  const OrderedJson& keywords() const { return keywords_; }
  // Null if it is not there.
  const OrderedJson* Find(std::string_view keyword) const;
  int64_t Count(std::string_view keyword, int64_t otherwise) const;
  std::optional<NumberBound> Minimum() const { return Bound("minimum", "exclusiveMinimum", 1); }
  std::optional<NumberBound> Maximum() const { return Bound("maximum", "exclusiveMaximum", -1); }

  // Those that it names, or else those that its keywords speak of, or else all.
  std::vector<std::string> TypesToWrite() const;
  // The values of "enum" or "const" that the other keywords allow.
  std::optional<std::vector<OrderedJson>> ListedValues() const;

  // If it has "$ref", "allOf", "anyOf" or "oneOf": the schemas, each without one of those, of which
  // a value must match any. References lead into `root`.
  std::optional<std::vector<Schema>> Alternatives(const OrderedJson& root) const;

 private:
  std::optional<NumberBound> Bound(std::string_view inclusive, std::string_view exclusive,
                                   int inward) const;
  bool Admits(const OrderedJson& value) const;
  // Adds another's keywords, unless they would change the meaning of its own.
  void Merge(const Schema& other, std::string_view joint);

  OrderedJson keywords_ = OrderedJson::object();
};

}  // namespace lapidary
