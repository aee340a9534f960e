// The lines of JSON in which E2B's code interpreter reports an execution.
#pragma once

#include "api/json/reader.h"
#include "api/result.h"

namespace cloche::server::e2b {

std::string line_of(const char* type, boost::json::object fields = {});
// `stream` is stdout or stderr.
std::string output_line(const char* stream, std::string_view bytes);
// Those of the displays, the value and any error.
std::string outcome_lines(const Result& result, Language language);

}  // namespace cloche::server::e2b
