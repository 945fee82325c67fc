#include "evals/constraints/schema.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <utility>

#include "util/error.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

struct KeywordValue {
  std::string_view description;
  bool (*fits)(const OrderedJson&);
};

bool IsWhole(const OrderedJson& value) {
  return value.is_number() && std::floor(value.get<double>()) == value.get<double>();
}

bool AreStrings(const OrderedJson& value) {
  return std::ranges::all_of(value, [](const OrderedJson& item) { return item.is_string(); });
}

using Written = const OrderedJson&;
constexpr KeywordValue kAnyValue = {"", [](Written /*value*/) { return true; }};
constexpr KeywordValue kCountValue = {"a whole number, 0 or more",
                                      [](Written value) { return IsWhole(value) && value >= 0; }};
constexpr KeywordValue kNumberValue = {"a number", [](Written value) { return value.is_number(); }};
constexpr KeywordValue kStringValue = {"a string", [](Written value) { return value.is_string(); }};
constexpr KeywordValue kListValue = {"a list", [](Written value) { return value.is_array(); }};
constexpr KeywordValue kObjectValue = {"an object",
                                       [](Written value) { return value.is_object(); }};
constexpr KeywordValue kNamesValue = {
    "a list of names", [](Written value) { return value.is_array() && AreStrings(value); }};
constexpr KeywordValue kTypesValue = {"a name or a list of names", [](Written value) {
                                        return value.is_string() || kNamesValue.fits(value);
                                      }};

struct Keyword {
  std::string_view name;
  KeywordValue value;
  std::string_view type;  // Of the values that it constrains, unless that is all.
};

constexpr auto kKeywords = std::to_array<Keyword>({
    {"type", kTypesValue, ""},
    {"enum", kListValue, ""},
    {"const", kAnyValue, ""},
    {"$ref", kStringValue, ""},
    {"allOf", kListValue, ""},
    {"anyOf", kListValue, ""},
    {"oneOf", kListValue, ""},
    {"properties", kObjectValue, "object"},
    {"required", kNamesValue, "object"},
    {"additionalProperties", kAnyValue, "object"},
    {"items", kAnyValue, "array"},
    {"prefixItems", kListValue, "array"},
    {"minItems", kCountValue, "array"},
    {"maxItems", kCountValue, "array"},
    {"minLength", kCountValue, "string"},
    {"maxLength", kCountValue, "string"},
    {"format", kStringValue, "string"},
    {"minimum", kNumberValue, "number"},
    {"maximum", kNumberValue, "number"},
    {"exclusiveMinimum", kNumberValue, "number"},
    {"exclusiveMaximum", kNumberValue, "number"},
});

constexpr std::string_view kRefusedKeywords =
    " $dynamicRef $recursiveRef additionalItems contains dependencies dependentRequired"
    " dependentSchemas else if maxContains maxProperties minContains minProperties multipleOf not"
    " pattern patternProperties propertyNames then unevaluatedItems unevaluatedProperties"
    " uniqueItems ";

constexpr auto kTypeNames = std::to_array<std::string_view>(
    {"object", "array", "string", "number", "integer", "boolean", "null"});

// A list in which "number" brings "integer" with it. Google's tools write the names in capitals.
OrderedJson ReadTypeNames(const OrderedJson& written) {
  OrderedJson types = OrderedJson::array();
  for (const OrderedJson& item : written) {
    auto name = item.get<std::string>();
    for (char& letter : name)
      letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
    Require(std::ranges::count(kTypeNames, name) > 0,
            "the type {} is not object, array, string, number, integer, boolean or null",
            Excerpt(item));
    types.push_back(name);
    if (name == "number") types.push_back("integer");
  }
  return types;
}

// Whatever the order of objects' keys.
bool Lists(const OrderedJson& list, const OrderedJson& value) {
  return std::ranges::any_of(list, [&](const OrderedJson& item) {
    return value.is_structured() ? Json(item) == Json(value) : item == value;
  });
}

const OrderedJson& Referent(const OrderedJson& root, const OrderedJson& reference) {
  const auto& text = reference.get_ref<const std::string&>();
  try {
    if (text.starts_with('#')) return root.at(OrderedJson::json_pointer(text.substr(1)));
  } catch (const OrderedJson::exception&) {
    Fail(R"("$ref" is {}, which the schema does not have)", Excerpt(reference));
  }
  Fail(R"("$ref" is {}, but must lead into this schema, as "#/$defs/Name" does)",
       Excerpt(reference));
}

// Whether it is plain that no value matches both: by their types, their listed values, or a
// property that both require.
bool AreDisjoint(const Schema& first, const Schema& second, const OrderedJson& root,
                 int depth = 0) {
  constexpr int kDeepest = 6;
  if (depth > kDeepest) return false;
  for (const auto& [one, other] : {std::pair(&first, &second), std::pair(&second, &first)}) {
    if (one->Find("$ref") == nullptr) continue;
    return AreDisjoint(Schema(Referent(root, *one->Find("$ref"))), *other, root, depth + 1);
  }
  const auto both_have = [&](std::string_view keyword) {
    return first.Find(keyword) != nullptr && second.Find(keyword) != nullptr;
  };
  const auto common = [&](std::string_view keyword) {
    OrderedJson items = OrderedJson::array();
    for (const OrderedJson& item : *first.Find(keyword)) {
      if (Lists(*second.Find(keyword), item)) items.push_back(item);
    }
    return items;
  };
  if (both_have("enum") && common("enum").empty()) return true;
  if (!both_have("type")) return false;
  if (common("type").empty()) return true;
  if (common("type") != OrderedJson{"object"} || !both_have("required") || !both_have("properties"))
    return false;
  return std::ranges::any_of(common("required"), [&](const OrderedJson& name) {
    const auto property = [&](const Schema& schema) {
      return Schema(schema.Find("properties")->value(name.get<std::string>(), OrderedJson(true)));
    };
    return AreDisjoint(property(first), property(second), root, depth + 1);
  });
}

}  // namespace

Schema::Schema(const OrderedJson& written) {
  if (written.is_boolean()) {
    if (written == false) keywords_["enum"] = OrderedJson::array();
    return;
  }
  Require(written.is_object(), "{} is not a schema, which is an object", Excerpt(written));
  for (const auto& [name, value] : written.get_ref<const OrderedJson::object_t&>()) {
    Require(kRefusedKeywords.find(' ' + name + ' ') == std::string_view::npos ||
                (name == "uniqueItems" && value == false),
            R"(the keyword "{}" is not supported: remove it, and check that rule afterwards)",
            name);
    const auto keyword = std::ranges::find(kKeywords, name, &Keyword::name);
    if (keyword == kKeywords.end()) continue;
    if (!keyword->value.fits(value))
      Fail(R"("{}" must be {}, not {})", name, keyword->value.description, Excerpt(value));
    if (name == "const") continue;
    // Older drafts write a tuple's items so.
    keywords_[name == "items" && value.is_array() ? "prefixItems" : name] =
        name == "type" ? ReadTypeNames(value) : value;
  }
  if (const auto only = written.find("const"); only != written.end()) {
    const bool is_possible = Find("enum") == nullptr || Lists(*Find("enum"), *only);
    keywords_["enum"] = OrderedJson::array();
    if (is_possible) keywords_["enum"].push_back(*only);
  }
}

const OrderedJson* Schema::Find(std::string_view keyword) const {
  const auto found = keywords_.find(keyword);
  return found == keywords_.end() ? nullptr : &*found;
}

int64_t Schema::Count(std::string_view keyword, int64_t otherwise) const {
  const OrderedJson* const count = Find(keyword);
  if (count == nullptr) return otherwise;
  return static_cast<int64_t>(std::min<double>(count->get<double>(), kUnlimited));
}

std::optional<NumberBound> Schema::Bound(std::string_view inclusive, std::string_view exclusive,
                                         int inward) const {
  std::optional<NumberBound> bound;
  for (const std::string_view keyword : {inclusive, exclusive}) {
    if (Find(keyword) == nullptr) continue;
    const auto value = Find(keyword)->get<long double>();
    if (!bound || value * inward >= bound->value * inward) bound = {value, keyword == exclusive};
  }
  return bound;
}

std::vector<std::string> Schema::TypesToWrite() const {
  if (const OrderedJson* types = Find("type")) return types->get<std::vector<std::string>>();
  for (const Keyword& keyword : kKeywords) {
    if (!keyword.type.empty() && Find(keyword.name) != nullptr) return {std::string(keyword.type)};
  }
  return {kTypeNames.begin(), kTypeNames.end()};
}

bool Schema::Admits(const OrderedJson& value) const {
  const std::string type = IsWhole(value) ? "integer" : value.type_name();
  if (Find("type") != nullptr && !Lists(*Find("type"), type)) return false;
  if (value.is_string()) {
    const int64_t length = CountCharacters(value.get_ref<const std::string&>());
    return length >= Count("minLength", 0) && length <= Count("maxLength", kUnlimited);
  }
  if (value.is_number()) {
    const auto is_within = [&](std::optional<NumberBound> bound, int inward) {
      const long double margin = bound ? (value.get<long double>() - bound->value) * inward : 1;
      return margin > 0 || (margin == 0 && bound && !bound->is_exclusive);
    };
    return is_within(Minimum(), 1) && is_within(Maximum(), -1);
  }
  for (const Keyword& keyword : kKeywords) {
    Require(keyword.type != type || Find(keyword.name) == nullptr,
            R"("{}" is not supported beside "enum" or "const": remove one of them)", keyword.name);
  }
  return true;
}

std::optional<std::vector<OrderedJson>> Schema::ListedValues() const {
  if (Find("enum") == nullptr) return std::nullopt;
  std::vector<OrderedJson> values;
  for (const OrderedJson& value : *Find("enum")) {
    if (Admits(value)) values.push_back(value);
  }
  return values;
}

void Schema::Merge(const Schema& other, std::string_view joint) {
  const auto require_apart = [&](std::string_view own, std::string_view others) {
    Require(Find(own) == nullptr || other.Find(others) == nullptr ||
                (own == others && *Find(own) == *other.Find(own)),
            R"("{}" cannot join one schema's "{}" with another's "{}": write them as one schema)",
            joint, own, others);
  };
  // The first of each pair applies to whatever the second leaves out.
  for (const auto& [rest, named] :
       {std::pair("additionalProperties", "properties"), std::pair("items", "prefixItems")}) {
    require_apart(rest, named);
    require_apart(named, rest);
  }
  for (const auto& item : other.keywords_.items()) {
    const std::string& name = item.key();
    const OrderedJson& given = item.value();
    if (name == "type" && Find(name) != nullptr) {
      std::erase_if(keywords_[name].get_ref<OrderedJson::array_t&>(),
                    [&](const OrderedJson& own) { return !Lists(given, own); });
    } else if (name == "required" && Find(name) != nullptr) {
      for (const OrderedJson& key : given) {
        if (!Lists(keywords_[name], key)) keywords_[name].push_back(key);
      }
    } else {
      require_apart(name, name);
      keywords_[name] = given;
    }
  }
}

std::optional<std::vector<Schema>> Schema::Alternatives(const OrderedJson& root) const {
  for (const std::string_view joint : {"$ref", "allOf", "anyOf", "oneOf"}) {
    const OrderedJson* const parts = Find(joint);
    if (parts == nullptr) continue;
    Schema rest = *this;
    rest.keywords_.erase(std::string(joint));
    if (joint == "$ref") rest.Merge(Schema(Referent(root, *parts)), joint);
    if (joint == "allOf") {
      for (const OrderedJson& part : *parts) rest.Merge(Schema(part), joint);
    }
    if (joint == "$ref" || joint == "allOf") return std::vector{rest};

    std::vector<Schema> alternatives;
    for (const OrderedJson& part : *parts) {
      Schema alternative = rest;
      alternative.Merge(Schema(part), joint);
      const auto is_apart = [&](const Schema& other) {
        return AreDisjoint(alternative, other, root);
      };
      Require(joint == "anyOf" || std::ranges::all_of(alternatives, is_apart),
              R"("oneOf" needs alternatives that differ in type or in a constant: use "anyOf")");
      alternatives.push_back(std::move(alternative));
    }
    return alternatives;
  }
  return std::nullopt;
}

}  // namespace lapidary
