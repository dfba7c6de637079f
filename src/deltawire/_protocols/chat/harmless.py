"""What OpenAI defines for Chat chunks and the decoder need not judge, each group with its reason.

Nothing here can bear on whether a turn is whole or a call may run. Only `tests/vendors` imports
this file, so a name that is listed is still kept, or reported as a loss, like any unknown one.
"""

HARMLESS = {
    "chunk field": (
        # Which machines served the request.
        *("service_tier", "system_fingerprint"),
        # Scores that the caller asked for. They have no field that says a reply was blocked, and
        # `flagged` also comes where the caller only wants scores, so the stop word decides.
        "moderation",
    ),
}
