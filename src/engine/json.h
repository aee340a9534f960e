// The JSON forms of the public contract.
#pragma once

#include <boost/json/object.hpp>

#include "base/error.h"
#include "engine/result.h"

namespace cloche {

boost::json::object to_json(const Result& result);
boost::json::object to_json(const Isolation& isolation);
boost::json::object to_json(const Error& error);

// Boost's serialiser writes 1.5 as 1.5E0. This writes numbers as people do.
std::string to_text(const boost::json::value& value);

}  // namespace cloche
