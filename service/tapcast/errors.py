"""The exceptions that Tapcast raises.

TapcastError
├── BadInputError        a spec, body, file or option that cannot be used
│   └── TooLargeError    exceeds a documented limit
├── AccessError          the token is missing, invalid or lacks the role
├── NotFoundError
├── ConflictError        conflicts with the stored state or the configuration
├── CorruptDataError     stored data that cannot be decoded
├── ServiceError         an internal error, detailed in the service's log
└── UnavailableError     a temporary failure; the request can be retried
"""


class TapcastError(Exception):
    pass


class BadInputError(TapcastError):
    pass


class TooLargeError(BadInputError):
    pass


class AccessError(TapcastError):
    pass


class ServiceError(TapcastError):
    pass


class NotFoundError(TapcastError):
    pass


class ConflictError(TapcastError):
    pass


class CorruptDataError(TapcastError):
    pass


class UnavailableError(TapcastError):
    pass
