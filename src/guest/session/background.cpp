#include "guest/session/background.h"

namespace cloche::guest {
namespace {

constexpr size_t kMostPipes = 4096;

}  // namespace

void BackgroundOutput::adopt(Fd pipe, wire::Stdio stdio) {
  if (pipe) pipes_.emplace_back(std::move(pipe), stdio);
}

void BackgroundOutput::borrow(const Fd& pipe, wire::Stdio stdio, Poller& poller) {
  poller.watch(pipe.get(), POLLIN, [this, &pipe, stdio] { read(pipe, stdio); });
}

void BackgroundOutput::advance(Poller& poller) {
  std::erase_if(pipes_, [](const auto& entry) { return !entry.first; });
  while (pipes_.size() > kMostPipes) pipes_.pop_front();
  for (auto& entry : pipes_) {
    poller.watch(entry.first.get(), POLLIN, [this, &entry] {
      if (!read(entry.first, entry.second)) entry.first.close();
    });
  }
}

// False at the pipe's end.
bool BackgroundOutput::read(const Fd& pipe, wire::Stdio stdio) {
  const auto bytes = read_some(pipe.get());
  if (bytes) (stdio == wire::Stdio::Out ? out_ : err_).append(*bytes);
  return bytes != "";
}

std::unique_ptr<Job> BackgroundOutput::collect(wire::Mux& mux, const wire::Collect& message) {
  const wire::Backlog backlog{out_.bytes(), err_.bytes(), out_.total(), err_.total()};
  out_ = err_ = Capture(kCaptureLimit);
  return std::make_unique<ReplyJob>(mux, message.job, backlog);
}

}  // namespace cloche::guest
