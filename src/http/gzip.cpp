#include "http/gzip.h"

#include <zlib.h>

#include "base/error.h"
#include "base/fd.h"

namespace cloche::http {
namespace {

Bytef* bytes_of(std::string& text) {
  return reinterpret_cast<Bytef*>(text.data());  // NOLINT(*-reinterpret-cast)
}

}  // namespace

GzipReader::GzipReader() : stream_(std::make_unique<z_stream>()) {
  constexpr int kGzipOnly = 16;
  if (inflateInit2(stream_.get(), MAX_WBITS + kGzipOnly) != Z_OK) throw std::bad_alloc();
}

GzipReader::~GzipReader() { inflateEnd(stream_.get()); }

void GzipReader::feed(std::string bytes) {
  input_ = std::move(bytes);
  stream_->next_in = bytes_of(input_);
  stream_->avail_in = input_.size();
}

// A file may be several gzip streams in a row.
std::string GzipReader::next() {
  std::string piece(kChunk, '\0');
  stream_->next_out = bytes_of(piece);
  stream_->avail_out = piece.size();
  for (int status = Z_OK; status != Z_BUF_ERROR && stream_->avail_out > 0;) {
    if (is_whole_ && stream_->avail_in == 0) break;
    if (is_whole_) inflateReset(stream_.get());
    status = inflate(stream_.get(), Z_NO_FLUSH);
    is_whole_ = status == Z_STREAM_END;
    if (!is_whole_ && status != Z_OK && status != Z_BUF_ERROR)
      fail(Fault::InvalidRequest, "the body is not valid gzip; check its Content-Encoding");
  }
  piece.resize(piece.size() - stream_->avail_out);
  return piece;
}

void GzipReader::finish() const {
  if (!is_whole_) fail(Fault::InvalidRequest, "the gzip body is cut short; send it again");
}

}  // namespace cloche::http
