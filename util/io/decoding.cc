#include "util/io/decoding.h"

#include <iconv.h>
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <new>
#include <utility>

#include "util/error.h"
#include "util/io/input.h"

namespace lapidary {
namespace {

using namespace std::string_view_literals;

constexpr size_t kBlockBytes = size_t{64} << 10;

// A stream whose next bytes can be seen before they are taken.
class Buffered : public ByteStream {
 public:
  explicit Buffered(std::unique_ptr<ByteStream> source) : source_(std::move(source)) {}
  explicit Buffered(std::string all) : buffer_(std::move(all)) {}

  // Enough for any signature or character, unless the stream ends sooner.
  std::span<char> Peek() {
    constexpr size_t kLeastBytes = 8;
    if (buffer_.size() - next_ < kLeastBytes && source_) {
      buffer_.erase(0, std::exchange(next_, 0));
      const size_t kept = buffer_.size();
      buffer_.resize(kept + kBlockBytes);
      buffer_.resize(kept + source_->Read(std::span(buffer_).subspan(kept)));
      if (buffer_.size() < kept + kBlockBytes) source_.reset();
    }
    return std::span(buffer_).subspan(next_);
  }
  bool StartsWith(std::string_view signature) {
    const std::span<char> start = Peek();
    return std::string_view(start.data(), start.size()).starts_with(signature);
  }
  void Skip(size_t bytes) { next_ += bytes; }

  size_t Read(std::span<char> buffer) override {
    const size_t count = buffer_.copy(buffer.data(), buffer.size(), next_);
    next_ += count;
    return count + (source_ && count < buffer.size() ? source_->Read(buffer.subspan(count)) : 0);
  }

 private:
  std::unique_ptr<ByteStream> source_;  // Null once it has ended.
  std::string buffer_;
  size_t next_ = 0;
};

// Runs a library's decoder over a stream.
class Decoder : public ByteStream {
 public:
  Decoder(std::unique_ptr<Buffered> source, std::string name, std::string_view format)
      : source_(std::move(source)), name_(std::move(name)), format_(format) {}

  size_t Read(std::span<char> buffer) final {
    size_t filled = 0;
    while (filled < buffer.size() && (!unread_.empty() || DecodeBlock())) {
      const size_t count = unread_.copy(&buffer[filled], buffer.size() - filled);
      unread_.remove_prefix(count);
      filled += count;
    }
    return filled;
  }

 protected:
  struct Step {
    size_t taken = 0;
    size_t given = 0;
    bool may_end = false;  // What has been taken so far is complete.
  };

  // `input` is empty at the end of the source.
  virtual Step Decode(std::span<char> input, std::span<char> output) = 0;

  [[noreturn]] void Refuse(std::string_view cause) const {
    Fail("{} cannot be read as {}: {}; download or save it again", name_, format_, cause);
  }

 private:
  // Returns false at the end.
  bool DecodeBlock() {
    while (true) {
      const std::span<char> input = source_->Peek();
      if (input.empty() && may_end_) return false;
      const Step step = Decode(input, block_);
      source_->Skip(step.taken);
      may_end_ = step.may_end;
      unread_ = std::string_view(block_).substr(0, step.given);
      if (step.given > 0) return true;
      if (step.taken == 0 && !(input.empty() && may_end_)) Refuse("it is cut short");
    }
  }

  std::unique_ptr<Buffered> source_;
  std::string name_;
  std::string_view format_;
  std::string block_ = std::string(kBlockBytes, '\0');
  std::string_view unread_;
  bool may_end_ = false;
};

// zlib's and liblzma's streams have the same fields.
template <typename Stream>
void Point(Stream& stream, std::span<char> input, std::span<char> output) {
  stream.next_in = reinterpret_cast<uint8_t*>(input.data());
  stream.avail_in = input.size();
  stream.next_out = reinterpret_cast<uint8_t*>(output.data());
  stream.avail_out = output.size();
}

class Gzip : public Decoder {
 public:
  Gzip(std::unique_ptr<Buffered> source, const std::string& name)
      : Decoder(std::move(source), name, "gzip") {
    constexpr int kWithGzipHeader = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kWithGzipHeader) != Z_OK) throw std::bad_alloc();
  }
  ~Gzip() override { inflateEnd(&stream_); }

 private:
  Step Decode(std::span<char> input, std::span<char> output) override {
    if (between_members_ && input.front() == 0) return {.taken = 1, .may_end = true};  // Padding.
    Point(stream_, input, output);
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
      Refuse(stream_.msg != nullptr ? stream_.msg : zError(status));
    between_members_ = status == Z_STREAM_END;
    if (between_members_) inflateReset(&stream_);
    return {input.size() - stream_.avail_in, output.size() - stream_.avail_out, between_members_};
  }

  z_stream stream_{};
  bool between_members_ = false;
};

class Zstd : public Decoder {
 public:
  Zstd(std::unique_ptr<Buffered> source, const std::string& name)
      : Decoder(std::move(source), name, "zstd") {
    if (context_ == nullptr) throw std::bad_alloc();
    // Large corpora are published with --long=31, whose window the library refuses by default.
    ZSTD_DCtx_setParameter(context_, ZSTD_d_windowLogMax, 31);
  }
  ~Zstd() override { ZSTD_freeDCtx(context_); }

 private:
  Step Decode(std::span<char> input, std::span<char> output) override {
    ZSTD_inBuffer from = {input.data(), input.size(), 0};
    ZSTD_outBuffer to = {output.data(), output.size(), 0};
    const size_t status = ZSTD_decompressStream(context_, &to, &from);
    if (ZSTD_isError(status) != 0) Refuse(ZSTD_getErrorName(status));
    return {from.pos, to.pos, status == 0};
  }

  ZSTD_DCtx* context_ = ZSTD_createDCtx();
};

class Xz : public Decoder {
 public:
  Xz(std::unique_ptr<Buffered> source, const std::string& name)
      : Decoder(std::move(source), name, "xz") {
    if (lzma_stream_decoder(&stream_, UINT64_MAX, LZMA_CONCATENATED) != LZMA_OK)
      throw std::bad_alloc();
  }
  ~Xz() override { lzma_end(&stream_); }

 private:
  Step Decode(std::span<char> input, std::span<char> output) override {
    Point(stream_, input, output);
    const lzma_ret status = lzma_code(&stream_, input.empty() ? LZMA_FINISH : LZMA_RUN);
    if (status != LZMA_OK && status != LZMA_STREAM_END && status != LZMA_BUF_ERROR)
      Refuse("it is damaged");
    return {input.size() - stream_.avail_in, output.size() - stream_.avail_out,
            status == LZMA_STREAM_END};
  }

  lzma_stream stream_{};
};

// iconv takes the byte order from the mark, and drops it.
class Utf16 : public Decoder {
 public:
  Utf16(std::unique_ptr<Buffered> source, const std::string& name)
      : Decoder(std::move(source), name, "UTF-16") {
    if (reinterpret_cast<intptr_t>(converter_) == -1) Refuse("iconv does not know that encoding");
  }
  ~Utf16() override { iconv_close(converter_); }

 private:
  Step Decode(std::span<char> input, std::span<char> output) override {
    char* from = input.data();
    char* to = output.data();
    size_t untaken = input.size();
    size_t room = output.size();
    if (iconv(converter_, &from, &untaken, &to, &room) == static_cast<size_t>(-1) &&
        errno == EILSEQ) {
      Refuse("it holds half of a surrogate pair");
    }
    return {input.size() - untaken, output.size() - room, true};
  }

  iconv_t converter_ = iconv_open("UTF-8", "UTF-16");
};

template <typename Kind>
std::unique_ptr<Buffered> Through(std::unique_ptr<Buffered> source, const std::string& name) {
  return std::make_unique<Buffered>(std::make_unique<Kind>(std::move(source), name));
}

std::unique_ptr<Buffered> Decompressed(std::unique_ptr<Buffered> bytes, const std::string& name) {
  if (bytes->StartsWith("\x1F\x8B")) return Through<Gzip>(std::move(bytes), name);
  // The second starts a frame to skip, as pzstd writes first.
  if (bytes->StartsWith("\x28\xB5\x2F\xFD") || bytes->StartsWith("\x50\x2A\x4D\x18"))
    return Through<Zstd>(std::move(bytes), name);
  if (bytes->StartsWith("\xFD\x37\x7A\x58\x5A\0"sv)) return Through<Xz>(std::move(bytes), name);
  return bytes;
}

std::unique_ptr<ByteStream> AsUtf8(std::unique_ptr<Buffered> bytes, const std::string& name) {
  if (bytes->StartsWith("\xFF\xFE") || bytes->StartsWith("\xFE\xFF"))
    return std::make_unique<Utf16>(std::move(bytes), name);
  if (bytes->StartsWith(kByteOrderMark)) bytes->Skip(kByteOrderMark.size());
  return bytes;
}

}  // namespace

std::unique_ptr<ByteStream> OpenDecoded(const std::filesystem::path& path) {
  return AsUtf8(Decompressed(std::make_unique<Buffered>(OpenInput(path)), path), path);
}

std::string DecodeText(std::string bytes, const std::string& name) {
  std::string text(2 * bytes.size(), '\0');  // Two bytes of UTF-16 give at most three.
  text.resize(AsUtf8(std::make_unique<Buffered>(std::move(bytes)), name)->Read(text));
  return text;
}

}  // namespace lapidary
