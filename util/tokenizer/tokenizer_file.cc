#include "util/tokenizer/tokenizer_file.h"

#include <algorithm>
#include <utility>

#include "util/error.h"

namespace lapidary {
namespace {

// Each event returns false to stop at text that is not JSON, or that nests absurdly.
class Reader final : public Json::json_sax_t {
 public:
  Reader(TokenizerFile& file, std::string_view source) : file_(&file), source_(source) {}

  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return Add(value); }
  bool binary(Json::binary_t& /*value*/) override { return false; }
  bool parse_error(size_t /*offset*/, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    return false;
  }

  bool key(std::string& name) override {
    key_ = name;
    return true;
  }

  bool number_unsigned(uint64_t value) override {
    if (place_ != Place::kVocab) return Add(value);
    file_->vocab.push_back({.spelling = key_, .id = value});
    return true;
  }

  // A merge is written as ["left", "right"] or as "left right".
  bool string(std::string& value) override {
    const std::string_view text = value;
    if (place_ == Place::kMerges) {
      const size_t space = std::min(text.find(' '), text.size());
      AddLeft(text.substr(0, space));
      AddRight(text.substr(std::min(space + 1, text.size())));
    } else if (place_ == Place::kLeft) {
      AddLeft(text);
      place_ = Place::kRight;
    } else if (place_ == Place::kRight) {
      AddRight(text);
      place_ = Place::kAfterRight;
    } else {
      return Add(value);
    }
    return true;
  }

  bool start_object(size_t /*size*/) override {
    return Open(Json::object(), "vocab", Place::kVocab);
  }
  bool end_object() override { return Close(); }

  bool start_array(size_t /*size*/) override {
    if (place_ != Place::kMerges) return Open(Json::array(), "merges", Place::kMerges);
    place_ = Place::kLeft;
    return true;
  }

  bool end_array() override {
    Require(place_ != Place::kLeft && place_ != Place::kRight,
            "{}: one of the merges has fewer than two parts", source_);
    if (place_ != Place::kAfterRight) return Close();
    place_ = Place::kMerges;
    return true;
  }

 private:
  enum class Place : uint8_t { kTree, kVocab, kMerges, kLeft, kRight, kAfterRight };
  static constexpr size_t kMaxDepth = 128;

  Json& Insert(Json value) {
    if (place_ != Place::kTree) {
      Fail("{}: {} does not belong in the model's {}", source_, Excerpt(value),
           place_ == Place::kVocab ? "vocab" : "merges");
    }
    if (open_.empty()) return file_->tree = std::move(value);
    Json& parent = *open_.back();
    return parent.is_array() ? parent.emplace_back(std::move(value))
                             : parent[key_] = std::move(value);
  }

  bool Add(Json value) {
    Insert(std::move(value));
    return true;
  }

  // Enters `list` if the container is the model's field `name`.
  bool Open(Json container, std::string_view name, Place list) {
    if (open_.size() == 1) in_model_ = key_ == "model";
    open_.push_back(&Insert(std::move(container)));
    if (in_model_ && open_.size() == 3 && key_ == name) place_ = list;
    return open_.size() <= kMaxDepth;
  }

  bool Close() {
    open_.pop_back();
    place_ = Place::kTree;
    return true;
  }

  void AddLeft(std::string_view part) {
    file_->merges.push_back({.middle = file_->merge_text.append(part).size()});
  }
  void AddRight(std::string_view part) {
    file_->merges.back().end = file_->merge_text.append(part).size();
  }

  TokenizerFile* file_;
  std::string_view source_;
  std::vector<Json*> open_;
  std::string key_;
  bool in_model_ = false;
  Place place_ = Place::kTree;
};

}  // namespace

TokenizerFile ParseTokenizerFile(std::string_view text, std::string_view source) {
  TokenizerFile file;
  Reader reader(file, source);
  if (!Json::sax_parse(text, &reader)) {
    ParseJson(text, source);  // Throws the message that every other JSON file would get.
    Fail("{} nests too deeply", source);
  }
  return file;
}

}  // namespace lapidary
