#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "util/format.h"
#include "util/io/json_values.h"
#include "util/records/columns.h"

namespace lapidary {

// A record's values, by what they are for.
class Fields {
 public:
  // `source` names the record, and must outlive this.
  Fields(OrderedJson object, const ColumnOptions& options, std::string_view source);
  Fields(const Fields&) = delete;
  Fields& operator=(const Fields&) = delete;

  std::string_view source() const { return source_; }
  std::string DescribeShape() const { return DescribeUses(columns_, uses_); }
  std::string DescribeIgnored() const { return IgnoredColumns(columns_, uses_); }

  bool Has(Use use) const { return IndexOf(use) < uses_.size(); }
  bool IsFilled(Use use) const { return Has(use) && !columns_[IndexOf(use)].is_empty; }
  // As NormalName gives it. Empty if there is no such column.
  std::string NameOf(Use use) const {
    return Has(use) ? NormalName(columns_[IndexOf(use)].name) : "";
  }
  // Null if there is no such column.
  OrderedJson* Find(Use use) { return Has(use) ? values_[IndexOf(use)] : nullptr; }

  // Puts the rejected reply in the place of the chosen one, without the reasoning that led to that.
  void TakeRejectedReply();

  // Gives the column's value, or null, to read(value, source).
  template <typename Reader>
  auto Read(Use use, const Reader& read) {
    if (!Has(use)) return read(nullptr, source_);
    const size_t index = IndexOf(use);
    return read(std::move(*values_[index]),
                std::string(source_) + ": " + QuoteName(columns_[index].name));
  }

 private:
  size_t IndexOf(Use use) const;
  void SettleByValues(bool expects_verdict);
  bool ListsChoices();

  OrderedJson object_;
  std::string_view source_;
  std::vector<Column> columns_;
  std::vector<OrderedJson*> values_;
  std::vector<Use> uses_;
};

}  // namespace lapidary
