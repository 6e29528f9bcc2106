#include "base/files.h"

#include <gmock/gmock.h>

#include <fstream>

#include "base/mapping_watch.h"
#include "support/errors.h"
#include "support/files.h"

namespace tacit::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using ::testing::ExitedWithCode;

TEST(Files, AReleasedRangeStaysReadable) {
  const TempDir folder;
  const MappedFile file(folder.write("data", std::string(10000, 'x')));
  file.release(file.bytes().subspan(5000));
  file.prefetch(file.bytes().subspan(1, 9000));
  EXPECT_EQ(file.bytes()[9999], std::byte{'x'});
}

TEST(Files, ErrorsNameTheFile) {
  const TempDir folder;
  EXPECT_THAT([&] { MappedFile(folder.path() / "absent").bytes(); },
              fails_with("absent", "No such"));
  EXPECT_THAT([&] { MappedFile(folder.path()).bytes(); }, fails_with("not a regular file"));
}

TEST(TextFiles, AreReadAsEditorsSaveThem) {
  const TempDir folder;
  for (const std::string& bytes :
       {"é\n\n€"s, "\ufeffé\r\n\r\n€"s, "é\r\r€"s, "\xff\xfe\xe9\0\r\0\n\0\n\0\xac\x20"s,
        "\xfe\xff\0\xe9\0\n\0\n\x20\xac"s}) {
    EXPECT_EQ(read_text_file(folder.write("text", bytes)), "é\n\n€");
  }
  EXPECT_EQ(read_text_file(folder.write("text", "")), "");
  EXPECT_EQ(read_text_file(folder.write("text", "\U0010ffff")), "\U0010ffff");
}

TEST(TextFiles, AnythingElseIsRefusedWithItsLine) {
  const TempDir folder;
  for (const std::string& bytes :
       {"caf\xe9!"s, "\xe2\x82"s, "a\0b\0"s, "\xed\xa0\x80"s, "\xc0\xaf"s, "\xf4\x90\x80\x80"s}) {
    EXPECT_THAT([&] { read_text_file(folder.write("odd.txt", "fine\r\n" + bytes)); },
                fails_with("odd.txt", "line 2 is not UTF-8"));
  }
  EXPECT_THAT([] { decode_text("\xff\xfe#\0#"s, "cut"); }, fails_with("cut", "damaged UTF-16"));
  fs::resize_file(folder.write("huge", ""), int64_t{1} << 31);
  EXPECT_THAT([&] { read_text_file(folder.path() / "huge"); }, fails_with("huge", "1 GiB"));
}

void overwrite_keeping_the_time(const fs::path& path) {
  const MappedFile file(path);
  const fs::file_time_type time = fs::last_write_time(path);
  std::fstream(path) << 'y';
  fs::last_write_time(path, time);
  die_if_mapping_changed(std::chrono::hours(1));
}

void read_after_cutting(const fs::path& path) {
  const MappedFile file(path);
  fs::resize_file(path, 0);
  EXPECT_EQ(file.bytes().back(), std::byte{'x'});
}

TEST(MappingWatch, AChangedFileEndsTheProcessWithItsName) {
  const TempDir folder;
  const fs::path path = folder.write("weights", std::string(10000, 'x'));
  EXPECT_EXIT(overwrite_keeping_the_time(path), ExitedWithCode(1), "weights was changed");
  EXPECT_EXIT(read_after_cutting(path), ExitedWithCode(1), "weights was cut short");
}

TEST(MappingWatch, ANewModeOrARenameIsHarmless) {
  const TempDir folder;
  const MappedFile file(folder.write("weights", "old"));
  fs::permissions(file.path(), fs::perms::owner_read);
  die_if_mapping_changed();
  fs::rename(folder.write("new", "newer"), file.path());
  die_if_mapping_changed();
  EXPECT_EQ(file.bytes().front(), std::byte{'o'});
}

}  // namespace
}  // namespace tacit::test
