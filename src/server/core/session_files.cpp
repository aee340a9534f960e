#include "server/core/session_files.h"

#include "api/validation.h"

namespace cloche::server {
namespace {

// One file as the body of a response.
class FileReply : public Streams, private wire::ArchiveVisitor {
 public:
  explicit FileReply(Exchange& exchange) : exchange_(exchange) {}

  wire::ArchiveVisitor& downloads() override { return *this; }

  // The last byte waits for `finish`, so a transfer that fails never looks whole.
  Task<> flush_downloads() override {
    if (pending_.size() > kChunk) co_await send(pending_.size() - 1);
  }

  Task<> finish() { return send(pending_.size()); }

 private:
  void begin(const wire::Entry& entry) override {
    if (entry.kind != wire::EntryKind::File || size_)
      wire::violation("other files than the one asked for");
    size_ = entry.size;
  }
  void content(std::string_view bytes) override { pending_ += bytes; }
  void end() override {}

  Task<> send(size_t count) {
    if (!size_) wire::violation("no file");
    if (!exchange_.has_replied()) co_await exchange_.begin_file(size_.value_or(0));
    co_await exchange_.write(std::string_view(pending_).substr(0, count));
    pending_.erase(0, count);
  }

  Exchange& exchange_;
  std::optional<uint64_t> size_;
  std::string pending_;
};

}  // namespace

Task<std::string> act_on(Session& session, wire::ActOnPath message) {
  std::string bytes;
  co_await session.sandbox().use(
      assign(bytes, act_on_path(session.sandbox().link(), std::move(message))));
  co_return bytes;
}

Task<> write_files(Session& session, std::string user, ArchiveSource source) {
  const wire::Unpack message{.follows_links = true, .user = std::move(user)};
  uint64_t room = session.sandbox().room_for_uploads();
  const ArchiveSource bounded = [&]() -> Task<std::string> {
    std::string bytes = co_await source();
    if (bytes.size() > room) {
      throw Error(Fault::FileError,
                  "the upload does not fit in memory_mb, which holds this backend's files too; "
                  "delete files, or make a session with a larger memory_mb",
                  0, ENOMEM);
    }
    room -= bytes.size();
    co_return bytes;
  };
  try {
    co_await session.sandbox().use(send_archive(session.sandbox().link(), bounded, message));
  } catch (const Error& error) {
    if (error.system_error() != ENOSPC || error.fault() != Fault::FileError) throw;
    throw Error(Fault::FileError,
                cat(error.what(), "; delete files, or make a session with a larger disk_mb"), 0,
                ENOSPC);
  }
}

Task<std::vector<Warning>> read_files(Session& session, DownloadSpec wanted, Streams& streams) {
  check_downloads(wanted.paths, wanted.folders);
  wanted.disk_mb = session.spec().sandbox.disk_mb;
  std::vector<Warning> warnings;
  try {
    co_await session.sandbox().use(
        receive_archive(session.sandbox().link(), wanted, streams, warnings));
  } catch (const DownloadLimitError& excess) {
    fail(Fault::TooLarge, excess.what());
  }
  co_return warnings;
}

Task<> reply_with_file(Call& call, Session& session, std::string user, std::string path) {
  FileReply reply(call.exchange);
  DownloadSpec wanted{
      .paths = {std::move(path)}, .selection = wire::Selection::File, .user = std::move(user)};
  std::vector<Warning> none;
  auto reading = assign(none, read_files(session, std::move(wanted), reply));
  co_await call.watching(call.unless_stopped(std::move(reading)));
  co_await reply.finish();
}

}  // namespace cloche::server
