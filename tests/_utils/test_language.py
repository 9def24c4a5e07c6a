import pytest

from surecall._utils.language import is_chinese


@pytest.mark.parametrize(
    "text",
    [
        *("好", "退款 ORD1", "查 ORD1", "查 order ORD1 的状态", "給我查一下訂單", "删除 /srv/data/tmp/cache"),
        *("给 bob@corp.com 发邮件", "帮我 run git status", "iPhone 多少钱", "帮我查一下ソニー的订单", "重启 nginx"),
    ],
)
def test_chinese(text):
    assert is_chinese(text)


@pytest.mark.parametrize(
    "text",
    [
        *(
            "",
            "ORD1",
            "注文ORD1を返金してください",
            "東京の天気",
            "注文番号検索",
            "注文キャンセル",
            "주문 取消 해주세요",
        ),
        *("Refund the order of Mr 王", "Email 张三", "What does 的 mean?", "Weather in 北京", "王 wants a refund"),
    ],
)
def test_not_chinese(text):
    assert not is_chinese(text)
