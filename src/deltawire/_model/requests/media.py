"""What media really holds, and the text that stands for it where it cannot be sent."""

from base64 import b64decode

from deltawire._model.requests.neutral import Media
from deltawire._model.requests.policy import LossReport
from deltawire._model.requests.profile import Profile

PDF = "application/pdf"
# How each format's first bytes read in base64.
_SIGNATURES = {
    "/9j/": "image/jpeg",
    "iVBORw0KGg": "image/png",
    "R0lGOD": "image/gif",
    "JVBERi": PDF,
    "SUQz": "audio/mpeg",
}
# The standard library's table differs between machines, and takes `photo.pl` for a Perl script.
_EXTENSIONS = {
    **{name: f"image/{name}" for name in ("png", "jpeg", "webp", "gif", "heic", "heif")},
    **{name: f"audio/{name}" for name in ("wav", "aac", "ogg", "flac", "aiff")},
    **{name: f"video/{name}" for name in ("mp4", "webm", "mov", "avi", "mpeg", "wmv")},
    **{name: f"text/{name}" for name in ("csv", "html", "xml")},
    **dict.fromkeys(("txt", "md", "json"), "text/plain"),
    **{"jpg": "image/jpeg", "mp3": "audio/mpeg", "m4a": "audio/mp4", "pdf": PDF},
}
_TEXT_TYPES = ("text/", "application/json", "application/xml", "application/yaml")


def sniffed_type(data: str) -> str | None:
    """The media type that base64 data shows by its first bytes."""
    if data.startswith("UklGR"):  # RIFF, whose ninth to twelfth bytes name the format
        return {"RUJQ": "image/webp", "QVZF": "audio/wav"}.get(data[12:16])
    return next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)


def type_in_url(url: str) -> str | None:
    """The media type that the extension of a URL's path stands for."""
    path = url.partition("#")[0].partition("?")[0].split("/", 3)[3:]
    return _EXTENSIONS.get(path[0].rpartition(".")[2].lower()) if path else None


def plain_text(media: Media) -> str | None:
    """The text of an inline text file."""
    media_type, data = media.inline() or ("", "")
    if media.kind != "file" or not media_type.startswith(_TEXT_TYPES):
        return None
    try:
        return b64decode(data).decode()
    except ValueError:
        return None


def file_as_text(media: Media, report: LossReport) -> str | None:
    """A text file as a text under its name."""
    if (text := plain_text(media)) is None:
        return None
    report.note(media.path, "content_as_text", "a text file")
    return f"{media.filename}\n{text}" if media.filename else text


def marker(media: Media) -> str:
    """What the model reads in place of media, so that it knows what it has not seen."""
    return f"[{media.kind} omitted]"


def fingerprint(source: str) -> str:
    """The name by which a profile knows one image, from its URL, its id or its base64 text."""
    import hashlib  # It loads OpenSSL, which most conversions can do without.

    if source.startswith("data:"):
        source = source.partition(",")[2]
    return hashlib.sha256(source.encode(errors="replace")).hexdigest()


def _is_rejected(image: Media, profile: Profile) -> bool:
    rejected = profile.rejected_images
    return (
        bool(rejected) and fingerprint(image.data or image.url or image.file_id or "") in rejected
    )


def stand_in(media: Media, profile: Profile, report: LossReport) -> str | None:
    """The text for media that the profile rules out; None for any other."""
    if media.kind == "file" and not profile.files:
        if (text := file_as_text(media, report)) is not None:
            return text
        lacked = "files"
    elif media.kind == "audio" and not profile.audio:
        lacked = "audio"
    elif media.kind != "image":
        return None
    elif not profile.images:
        lacked = "images"
    elif _is_rejected(media, profile):
        lacked = "such image"
    elif not profile.image_urls and media.url and not media.url.startswith("data:"):
        lacked = "image URLs"
    else:
        return None
    report.mend(media.path, "media", f"the server takes no {lacked}")
    return marker(media)
