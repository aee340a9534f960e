#include "server/e2b/request.h"

namespace cloche::server::e2b {

std::string Request::segment(size_t index) const {
  const auto text = percent_decoded(exchange.segment(index));
  if (!text) refuse("the path has a stray %; write it as %25");
  return *text;
}

Task<> Request::reply(int status, const boost::json::value& body, http::Fields more) {
  if (status == 204) return exchange.reply(status, http::kJson, "");
  return exchange.reply_json(status, body, std::move(more));
}

Task<> Request::send(std::string bytes, std::string_view type, bool is_last) {
  const Mutex::Lock lock(sending_);
  co_await lock.acquire();
  // Half a chunk would spoil the rest of the reply.
  co_await shielded(exchange.stream(std::move(bytes), is_last, type));
  last_sent_ = Clock::now();
}

Task<> Request::keep_alive(std::string bytes, std::string_view type, Duration interval) {
  while (true) {
    co_await sleep_for(last_sent_ + interval - Clock::now());
    if (Clock::now() >= last_sent_ + interval) co_await send(bytes, type);
  }
}

}  // namespace cloche::server::e2b
