// A request as JSON. docs/service.md describes the form.
#pragma once

#include <boost/json/object.hpp>

#include "engine/fields.h"

namespace cloche {

struct Submission {
  Request request;
  std::string input;  // For stdin.
};

// Parses untrusted JSON, in memory that is proportional to its size. Throws InvalidRequest.
boost::json::object parse_object(std::string_view text);

FieldReaders readers_for(Request& to, std::string& input);

// What `object` leaves out, or sets to null, is as in `defaults`. Throws InvalidRequest for a field
// of the wrong name or type; the values are for `validate` to judge.
Submission submission_from(const boost::json::object& object, Request defaults);

// It reads the uploads from disk.
boost::json::object to_json(const Request& request);

}  // namespace cloche
