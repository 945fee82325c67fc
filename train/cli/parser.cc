#include "train/cli/parser.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cstdio>
#include <set>
#include <sstream>

#include "util/error.h"
#include "util/io/decoding.h"

namespace lapidary {
namespace {

// TOML in which batch_size means batch-size, and which may put its keys under the command's name.
class ConfigFile : public CLI::ConfigTOML {
 public:
  ConfigFile(std::string command, std::set<std::string> overruled)
      : command_(std::move(command)), overruled_(std::move(overruled)) {}

  std::vector<CLI::ConfigItem> from_config(std::istream& input) const override {
    std::istringstream stream(
        DecodeText({std::istreambuf_iterator<char>(input), {}}, "the --config file"));
    std::vector<CLI::ConfigItem> entries;
    for (CLI::ConfigItem entry : CLI::ConfigTOML::from_config(stream)) {
      std::ranges::replace(entry.name, '_', '-');
      if (entry.parents == std::vector{command_}) entry.parents.clear();
      const bool section_mark = entry.name == "++" || entry.name == "--";
      if (!section_mark && !overruled_.contains("--" + entry.name)) entries.push_back(entry);
    }
    return entries;
  }

 private:
  std::string command_;
  std::set<std::string> overruled_;
};

// CLI11 expands [a,b], unescapes [[aa]] and takes the next argument for an empty value. A value
// behind this byte, which no argument can hold, reaches its option as typed.
constexpr char kVerbatim = '\0';

std::string Unmarked(const std::string& value) {
  return value.starts_with(kVerbatim) ? value.substr(1) : value;
}

struct MarkedArguments {
  std::vector<std::string> words;
  std::set<std::string> overruled;  // The options that those given exclude.
};

MarkedArguments Mark(const CLI::App& app, std::span<const std::string> arguments) {
  const auto option_in = [&](const std::string& word) {
    return word.starts_with('-') ? app.get_option_no_throw(word.substr(0, word.find('=')))
                                 : nullptr;
  };
  MarkedArguments marked;
  for (auto word = arguments.begin(); word != arguments.end();) {
    const CLI::Option* const option = option_in(*word);
    Require<UsageError>(option != nullptr, "{} is not an option of {} (see --help)", *word,
                        app.get_name());
    for (const CLI::Option* other : option->get_excludes())
      marked.overruled.insert(other->get_name());
    if (option->get_items_expected_max() == 0) {
      marked.words.push_back(*word++);
      continue;
    }
    std::vector<std::string> values;
    if (const size_t equals = word->find('='); equals != std::string::npos) {
      values.push_back(word->substr(equals + 1));
    }
    for (++word; word != arguments.end() && option_in(*word) == nullptr; ++word) {
      const bool takes_more = option->get_items_expected_max() > 1 && !word->starts_with("--");
      if (!values.empty() && !takes_more) break;
      values.push_back(*word);
    }
    Require<UsageError>(!values.empty(), "{} needs a value", option->get_name());
    marked.words.push_back(option->get_name());
    for (const std::string& value : values) {
      marked.words.push_back(option == app.get_config_ptr() ? value : kVerbatim + value);
    }
  }
  return marked;
}

// Stricter than CLI11, which reads 010 as eight and lets NaN through a range.
template <typename T>
T ParseNumber(const std::string& name, std::string text, Range<T> range) {
  std::erase(text, '_');  // As in TOML's 1_000.
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  Require<UsageError>(error == std::errc() && end == text.data() + text.size() &&
                          value >= range.min && value <= range.max,
                      "{} must be a {}number from {} to {}, not \"{}\"", name,
                      std::is_integral_v<T> ? "whole " : "", range.min, range.max, text);
  return value;
}

}  // namespace

Parser::Parser(const std::string& command, const std::string& summary, const std::string& example)
    : command_(command), app_(std::make_unique<CLI::App>(summary, "lapidary " + command)) {
  app_->footer(Format("Example: lapidary {} {}", command, example));
  app_->allow_config_extras(CLI::config_extras_mode::error);
  app_->set_config("--config", "", "Read options from a TOML file; flags win over it")
      ->type_name("FILE");
  app_->option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
}

Parser::~Parser() = default;

void Parser::AddText(const std::string& name, const std::function<void(const std::string&)>& set,
                     const std::string& kind, const std::string& help) {
  const auto unmark = [set](const std::string& value) { set(Unmarked(value)); };
  app_->add_option_function<std::string>(name, unmark, help)->type_name(kind);
}

void Parser::AddInteger(const std::string& name, const std::function<void(int64_t)>& set,
                        Range<int64_t> range, const std::string& help) {
  AddText(name, [=](const std::string& text) { set(ParseNumber(name, text, range)); }, "N", help);
}

void Parser::AddReal(const std::string& name, const std::function<void(double)>& set,
                     Range<double> range, const std::string& help) {
  AddText(name, [=](const std::string& text) { set(ParseNumber(name, text, range)); }, "X", help);
}

void Parser::AddChoice(const std::string& name, const std::function<void(size_t)>& set,
                       const std::vector<std::string>& words, const std::string& help) {
  std::string kind;
  for (const std::string& word : words) kind += (kind.empty() ? "" : "|") + word;
  const auto choose = [=](const std::string& text) {
    const auto word = std::ranges::find(words, text);
    Require<UsageError>(word != words.end(), "{} must be one of {}, not \"{}\"", name, kind, text);
    set(word - words.begin());
  };
  AddText(name, choose, kind, help);
}

void Parser::Paths(const std::string& name, std::vector<std::filesystem::path>& target,
                   const std::string& help) {
  const auto set = [&target](const std::vector<std::string>& paths) {
    for (const std::string& path : paths) target.emplace_back(Unmarked(path));
  };
  app_->add_option_function<std::vector<std::string>>(name, set, help)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->type_name("PATH");
}

void Parser::Words(const std::string& name, std::vector<std::string>& target,
                   const std::string& help) {
  const auto set = [&target](const std::vector<std::string>& words) {
    for (const std::string& word : words) target.emplace_back(Unmarked(word));
  };
  app_->add_option_function<std::vector<std::string>>(name, set, help)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->type_name("NAME");
}

void Parser::Flag(const std::string& name, bool& target, const std::string& help) {
  app_->add_flag(name, target, help);
}

void Parser::Exclusive(const std::string& first, const std::string& second) {
  app_->get_option(first)->excludes(second);
}

bool Parser::Parse(std::span<const std::string> arguments) {
  const MarkedArguments marked = Mark(*app_, arguments);
  app_->config_formatter(std::make_shared<ConfigFile>(command_, marked.overruled));
  try {
    app_->parse(std::vector(marked.words.rbegin(), marked.words.rend()));
  } catch (const CLI::CallForHelp&) {
    std::fputs(app_->help().c_str(), stdout);
    return false;
  } catch (const CLI::ConfigError& error) {
    Fail<UsageError>(
        "the --config file has a bad entry ({}): its keys are the options of {} --help",
        error.what(), app_->get_name());
  } catch (const CLI::ParseError& error) {
    Fail<UsageError>("{} (see {} --help)", error.what(), app_->get_name());
  }
  for (const std::string& name : required_) {
    Require<UsageError>(app_->count(name) > 0, "{} is required (see {} --help)", name,
                        app_->get_name());
  }
  return true;
}

}  // namespace lapidary
