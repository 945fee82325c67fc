#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace lapidary {

template <typename T>
struct Range {
  T min;
  T max;
};

// One command's options, from its arguments and its --config file. It keeps CLI11, which is slow to
// compile, in one file. A target may be a plain variable or a std::optional.
class Parser {
 public:
  Parser(const std::string& command, const std::string& summary, const std::string& example);
  ~Parser();
  Parser(const Parser&) = delete;
  Parser& operator=(const Parser&) = delete;

  template <typename Target>
  void Integer(const std::string& name, Target& target, Range<int64_t> range,
               const std::string& help) {
    AddInteger(name, [&target](int64_t value) { target = value; }, range, help);
  }
  template <typename Target>
  void Real(const std::string& name, Target& target, Range<double> range, const std::string& help) {
    AddReal(name, [&target](double value) { target = value; }, range, help);
  }
  // `kind` stands for the value in --help.
  template <typename Target>
  void Text(const std::string& name, Target& target, const std::string& kind,
            const std::string& help) {
    AddText(name, [&target](const std::string& value) { target = value; }, kind, help);
  }
  // One of a few words, each of which stands for a value.
  template <typename Target>
  void Choice(const std::string& name, Target& target,
              const std::vector<std::pair<std::string, Target>>& choices, const std::string& help) {
    std::vector<std::string> words;
    words.reserve(choices.size());
    for (const auto& choice : choices) words.push_back(choice.first);
    AddChoice(
        name, [&target, choices](size_t index) { target = choices[index].second; }, words, help);
  }
  void Paths(const std::string& name, std::vector<std::filesystem::path>& target,
             const std::string& help);
  void Words(const std::string& name, std::vector<std::string>& target, const std::string& help);
  void Flag(const std::string& name, bool& target, const std::string& help);

  void Required(const std::string& name) { required_.push_back(name); }
  // For a command that has a default for an option that others require.
  void Optional(const std::string& name) { std::erase(required_, name); }
  // Giving both is an error, except that one as a flag replaces the other in the file.
  void Exclusive(const std::string& first, const std::string& second);

  // Returns false if it printed the help instead. Throws UsageError.
  bool Parse(std::span<const std::string> arguments);

 private:
  void AddInteger(const std::string& name, const std::function<void(int64_t)>& set,
                  Range<int64_t> range, const std::string& help);
  void AddReal(const std::string& name, const std::function<void(double)>& set, Range<double> range,
               const std::string& help);
  void AddText(const std::string& name, const std::function<void(const std::string&)>& set,
               const std::string& kind, const std::string& help);
  void AddChoice(const std::string& name, const std::function<void(size_t)>& set,
                 const std::vector<std::string>& words, const std::string& help);

  std::string command_;
  std::unique_ptr<CLI::App> app_;
  std::vector<std::string> required_;
};

}  // namespace lapidary
