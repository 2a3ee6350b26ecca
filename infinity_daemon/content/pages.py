"""`markdown_of`: the text that a reader sees on a page."""

from typing import NamedTuple

MAX_DEPTH = 1_024


class Markdown(NamedTuple):
    text: str
    is_whole: bool
    """False if elements were left out for being nested too deeply."""


def markdown_of(html: str, url: str) -> Markdown:
    """Return HTML as Markdown, without scripts, styles and hidden text. Relative links start from `url`."""
    from html_to_markdown import ConversionOptions, PreprocessingOptions, WarningKind, convert

    options = ConversionOptions(
        base_url=url or None,
        compact_tables=True,  # With padding, one longer cell would change every row.
        extract_metadata=False,
        inline_data_media="alt_text_only",
        max_depth=MAX_DEPTH,
        # Its clean-up drops forms and sidebars, which is where shops say "sold out".
        preprocessing=PreprocessingOptions(enabled=False, remove_forms=False, remove_navigation=False),
    )
    result = convert(html, options)
    is_whole = all(warning.kind != WarningKind.DEPTH_LIMIT_EXCEEDED for warning in result.warnings)
    return Markdown((result.content or "").strip(), is_whole)
