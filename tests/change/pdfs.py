"""Small PDF files."""


def showing(text, left=10):
    return f"BT /F1 12 Tf {left} 10 Td ({text}) Tj ET".encode()


def pdf(pages, *, year=2024, image=b"a", pack=None):
    """Return a file with these drawing instructions on its pages, and ids that follow the year."""

    def stream(data, entries=b""):
        return b"<< %s /Length %d >>\nstream\n%s\nendstream" % (entries, len(data), data)

    kids = b" ".join(b"%d 0 R" % (6 + 2 * number) for number in range(len(pages)))
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        b"<< /Type /Pages /Kids [%s] /Count %d >>" % (kids, len(pages)),
        b"<< /CreationDate (D:%d0101000000Z) >>" % year,
        b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
        stream(image, b"/Subtype /Image /Width 1 /Height 1 /BitsPerComponent 8"),
    ]
    for page in pages:
        objects += [
            b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 200 200] /Contents %d 0 R /Resources "
            b"<< /Font << /F1 4 0 R >> /XObject << /Im 5 0 R >> >> >>" % (len(objects) + 2),
            stream(pack(page), b"/Filter /FlateDecode") if pack else stream(page),
        ]
    data, table = b"%PDF-1.4\n", b"0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    size = len(objects) + 1
    trailer = b"<< /Size %d /Root 1 0 R /Info 3 0 R /ID [<%d> <%d>] >>" % (size, year, year)
    return data + b"xref\n0 %d\n%strailer\n%s\nstartxref\n%d\n%%%%EOF\n" % (
        size,
        table,
        trailer,
        len(data),
    )
