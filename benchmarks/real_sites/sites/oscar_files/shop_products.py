"""Writes products through Oscar's models."""

from decimal import Decimal

from django.db import transaction
from django.utils.text import slugify
from oscar.apps.catalogue.categories import create_from_breadcrumbs
from oscar.core.loading import get_model

Partner = get_model("partner", "Partner")
Product = get_model("catalogue", "Product")
ProductClass = get_model("catalogue", "ProductClass")


@transaction.atomic
def save_products(products: list[dict]) -> None:
    kind, _ = ProductClass.objects.get_or_create(name="Tool")
    partner, _ = Partner.objects.get_or_create(name="Depot")
    for wanted in products:
        fields = {name: wanted[name] for name in ("title", "description", "is_public")}
        fields["slug"] = slugify(wanted["title"])
        if wanted["parent"]:
            parent = Product.objects.get(upc=wanted["parent"])
            fields |= {"structure": Product.CHILD, "parent": parent}
        else:
            structure = Product.STANDALONE if wanted["price"] else Product.PARENT
            fields |= {"structure": structure, "product_class": kind}
        product, _ = Product.objects.update_or_create(upc=wanted["sku"], defaults=fields)

        category = wanted["category"]
        product.categories.set([create_from_breadcrumbs(category)] if category else [])
        if wanted["price"]:
            offer = {"price": Decimal(wanted["price"]), "num_in_stock": wanted["stock"]}
            product.stockrecords.update_or_create(
                partner=partner, partner_sku=wanted["sku"], defaults=offer
            )
        for score, text in wanted["reviews"][product.reviews.count() :]:
            product.reviews.create(score=score, title="My view", body=text, name="A customer")
