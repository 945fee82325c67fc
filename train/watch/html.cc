#include "train/watch/html.h"

#include "util/format.h"

namespace lapidary {
namespace {

constexpr size_t kLineColours = 8;

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1040px; margin: 24px auto; padding: 0 16px; }
h1 { margin: 0; overflow-wrap: anywhere; }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 420px), 1fr)); gap: 20px; }
figure { margin: 0; }
figcaption span { display: inline-block; margin-right: 16px; overflow-wrap: anywhere; }
svg text { font-size: 11px; fill: currentColor; opacity: 0.7; }
.grid { stroke: currentColor; opacity: 0.15; }
.line0 { color: #2f7ed8; }
.line1 { color: #d96b00; }
.line2 { color: #1a9e6c; }
.line3 { color: #c2409a; }
.line4 { color: #8a63d2; }
.line5 { color: #a88f00; }
.line6 { color: #d1383d; }
.line7 { color: #14a0b5; }
polyline { fill: none; stroke: currentColor; stroke-width: 1.4; stroke-linejoin: round; }
circle { fill: currentColor; }
table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; vertical-align: top; padding: 5px 16px 5px 0; border-top: 1px solid #8884; }
th { white-space: nowrap; width: 1%; }
.figures { overflow-x: auto; margin: 12px 0; }
.figures table, .figures th { width: auto; }
.figures tr:first-child { font-weight: bold; }
.figures td { min-width: 5em; }
.matrix { width: 100%; }
.matrix text { opacity: 1; }
.matrix rect { fill: currentColor; }
h3 { margin-bottom: 6px; }
td { white-space: pre-wrap; overflow-wrap: anywhere; unicode-bidi: plaintext; }
</style>
)";

}  // namespace

std::string PageOpening(std::string_view title, bool reloads) {
  return Format("{0}{1}<title>{2}</title>\n<h1>{2}</h1>\n", kHead,
                reloads ? "<meta http-equiv=\"refresh\" content=\"10\">\n" : "", Escaped(title));
}

std::string LineClass(size_t index) { return Format("line{}", index % kLineColours); }

std::string Escaped(std::string_view text) {
  std::string html;
  for (const char byte : text) {
    const bool is_markup = std::string_view("&<>\"'").find(byte) != std::string_view::npos;
    html += is_markup ? Format("&#{};", int{byte}) : std::string(1, byte);
  }
  return html;
}

std::string HtmlTable(const std::vector<std::vector<std::string>>& rows) {
  std::string html = "<table>\n";
  for (const std::vector<std::string>& row : rows) {
    html += "<tr>";
    for (const std::string& cell : row)
      html += Format("<{0}>{1}</{0}>", &cell == row.data() ? "th" : "td", Escaped(cell));
    html += "</tr>\n";
  }
  return html + "</table>\n";
}

std::string HtmlTableOfFigures(const std::vector<std::vector<std::string>>& rows) {
  return Format("<div class=\"figures\">{}</div>\n", HtmlTable(rows));
}

}  // namespace lapidary
