#pragma once

#include <string>
#include <string_view>
#include <vector>

// The parts of a page that needs no other file and runs no script. All text is escaped here.
namespace lapidary {

// All up to the heading, which is also the title.
std::string PageOpening(std::string_view title, bool reloads);

// The class that gives a colour to the line with that index.
std::string LineClass(size_t index);

std::string Escaped(std::string_view text);

// The first cell of each row is its heading.
std::string HtmlTable(const std::vector<std::vector<std::string>>& rows);
// The first row also heads the columns, which are no wider than they need to be.
std::string HtmlTableOfFigures(const std::vector<std::vector<std::string>>& rows);

}  // namespace lapidary
