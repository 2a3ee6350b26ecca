"""`markdown_of`: the text that a reader sees on a page."""


def markdown_of(html: str, url: str) -> str:
    """Return HTML as Markdown, without scripts, styles and hidden text. Relative links start from `url`."""
    from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

    options = ConversionOptions(
        base_url=url or None,
        compact_tables=True,  # With padding, one longer cell would change every row.
        extract_metadata=False,
        inline_data_media="alt_text_only",
        # Its clean-up drops forms and sidebars, which is where shops say "sold out".
        preprocessing=PreprocessingOptions(enabled=False, remove_forms=False, remove_navigation=False),
    )
    return (convert(html, options).content or "").strip()
