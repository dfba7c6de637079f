"""The places of a Chat reply that hold ids and labels."""

from deltawire._model.replies.structure import Structure, places
from deltawire._protocols.common.structure import SPELLING

STRUCTURE = Structure(
    response=places(
        "object service_tier system_fingerprint x_groq.id",
        "stop_sequence provider citations search_results",
    ),
    usage=places("service_tier"),
    annotation=places(
        "type file_citation.file_id",
        "url_citation.url url_citation.title url_citation.start_index url_citation.end_index",
    ),
    # A part's native data has no type. It is the sound's labels, or one field of the message.
    other_part=places(
        """id expires_at images.type images.index reasoning_details.type reasoning_details.id
        reasoning_details.index reasoning_details.format reasoning_details.signature
        reasoning_details.data""",
        "reasoning_details.text reasoning_details.summary",
        "images.image_url.url",
    ),
    # An unknown field stands beside the text, and often comes only with the last chunk.
    has_native_output=False,
    spelling=SPELLING,
)
