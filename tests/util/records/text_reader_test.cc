#include "util/records/text_reader.h"

#include <gmock/gmock.h>

#include <string>

#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

using testing::FailsWith;

std::string ReadAll(std::string_view content) {
  const testing::TemporaryFolder folder;
  TextReader reader(folder.Write("file.txt", content));
  std::string text;
  for (std::string_view part; !(part = reader.Read(1000)).empty();) {
    EXPECT_EQ(FindInvalidUtf8(part), std::string_view::npos);
    text += part;
  }
  return text;
}

TEST(TextReader, UndoesWindowsConventionsWhereverABlockEnds) {
  for (size_t padding = 65515; padding < 65537; ++padding) {
    const std::string start(padding, 'a');
    ASSERT_TRUE(ReadAll("\xEF\xBB\xBF" + start + "\r\n🙂\r\r\né\r") == start + "\n🙂\r\né\r")
        << padding;
  }
}

TEST(TextReader, RoundsUpToWholeCharacters) {
  const testing::TemporaryFolder folder;
  TextReader reader(folder.Write("file.txt", "a日本"));
  EXPECT_EQ(reader.Read(2), "a日");
  EXPECT_EQ(reader.Read(100), "本");
  EXPECT_EQ(reader.Read(1), "");
}

TEST(TextReader, NamesTheLineAndByteOfInvalidUtf8) {
  // Latin-1, a surrogate, an overlong form, and a character that the file's end cuts short.
  for (const char* bad : {"\xE9 ", "\xED\xA0\x80", "\xC0\xAF", "\xE6\x97"}) {
    EXPECT_THAT([&] { ReadAll("one\r\n\n" + std::string(100000, 'a') + bad); },
                FailsWith("file.txt line 3, byte 100001", "UTF-8"));
  }
}

TEST(TextReader, LooksAheadPastABlockWithoutReading) {
  const testing::TemporaryFolder folder;
  TextReader reader(folder.Write("file.txt", "ab" + std::string(200000, 'c') + "\r\né"));
  reader.Read(1);
  EXPECT_EQ(reader.ByteAt(200001), '\n');
  EXPECT_EQ(reader.ByteAt(200003), 0xA9);
  EXPECT_EQ(reader.ByteAt(200004), TextReader::kEnd);
  EXPECT_EQ(reader.Read(1), "b");
}

}  // namespace
}  // namespace lapidary
